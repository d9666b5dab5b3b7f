// block_probe TYPE_NUMBER COUNT: blocks of COUNT weights on standard input, as float32 on standard output.
#include <iostream>
#include <string>
#include <vector>

#include "base/block_types.h"

int main(int /*argc*/, char** argv) {
  const krait::BlockType& type = *krait::find_block_type(std::stoi(argv[1]));
  std::vector<float> weights(std::stoi(argv[2]));
  std::vector<std::byte> blocks(type.bytes_of(weights.size()));
  std::cin.read(reinterpret_cast<char*>(blocks.data()), std::ssize(blocks));
  krait::dequantize_blocks(type, blocks.data(), weights);
  std::cout.write(reinterpret_cast<const char*>(weights.data()),
                  std::ssize(std::as_bytes(std::span(weights))));
}
