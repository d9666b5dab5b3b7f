// kv_probe fp8_e4m3|fp8_e5m2 SCALE WIDTH < rows of floats > what the KV cache gives back for them, on each
// instruction set in turn. Every row is the value of a sequence of one token, which attends to itself alone.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "backend/cpu/cpu_device.h"

int main(int /*argc*/, char** argv) {
  using namespace krait;
  const KvType type = std::string(argv[1]) == "fp8_e4m3" ? KvType::kE4M3 : KvType::kE5M2;
  const float scale = std::stof(argv[2]);
  const int width = std::stoi(argv[3]);
  const AttentionShape shape{.heads = 1, .kv_heads = 1, .head_dim = width, .kv_type = type};
  std::vector<float> values;
  for (float value = 0; std::fread(&value, sizeof value, 1, stdin) == 1;) values.push_back(value);

  const int count = static_cast<int>(values.size()) / width;
  const std::vector<TokenId> tokens(count);
  std::vector<int32_t> pages(count);
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<SequenceStep> sequences(count);
  for (int row = 0; row < count; ++row) sequences[row] = {0, 1, row, true, {&pages[row], 1}};

  for (const std::string& name : cpu_instruction_sets()) {
    use_cpu_instruction_set(name);
    const auto device = make_cpu_device(1);
    const auto rows = [&](int columns) {
      std::byte* memory = device->allocate(sizeof(float) * count * Rows::row_stride(columns));
      return Rows{reinterpret_cast<float*>(memory), count, columns};
    };
    const AttentionOp op{
        .shape = shape,
        .input = rows(shape.input_width()),
        .cache = {{device->allocate(count * shape.kv().page_bytes()), shape.kv().page_bytes()},
                  {scale, scale}},
        .output = rows(width)};
    for (int row = 0; row < count; ++row)
      std::copy_n(&values[row * width], width, op.input.row(row) + shape.values_offset());
    device->begin_step({tokens, sequences});
    device->attention(op);
    for (int row = 0; row < count; ++row) std::fwrite(op.output.row(row), sizeof(float), width, stdout);
  }
}
