#include "backend/cuda/cuda_device.h"

#include "backend/cuda/operations.h"

namespace krait {
namespace {

// The GPU starts on a step's first layers while the host lists the rest, which takes about as long.
constexpr int kProductsBeforeFlush = 16;

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const CudaOptions& options) : context_(options) {}

  std::string description() const override { return context_.gpu.name; }

  std::byte* allocate(size_t bytes) override { return context_.allocate(bytes); }

  const float* upload(std::span<const float> values) override {
    std::byte* copy = allocate(values.size_bytes());
    cuda::driver::upload(values.data(), copy, values.size_bytes());
    return reinterpret_cast<const float*>(copy);
  }

  Matrix pack(const MatrixShape& shape, std::span<const RowSource> sources) override {
    return cuda::pack(context_, shape, sources);
  }

  void copy_bytes(std::span<const ByteCopy> copies) override { cuda::copy_bytes(context_, copies); }
  void read(const std::byte* from, std::span<std::byte> host) override { context_.download(from, host); }
  void write(std::span<const std::byte> host, std::byte* to) override {
    context_.queue.flush();
    cuda::driver::upload(host.data(), to, host.size());
  }
  void int8_slot(const Int8SlotOp& op) override { cuda::int8_slot(context_, op); }

  void begin_step(const Step& step) override {
    context_.begin_step(step);
    products_in_step_ = 0;
  }

  void embed(const Matrix& table, float scale, Rows output) override {
    cuda::embed(context_, table, scale, output);
  }
  void copy(Rows input, RmsNorm norm, Rows output) override {
    cuda::copy_rows(context_, input, norm, output);
  }
  void recall(Rows input, const DelayLine& line, Rows output) override {
    cuda::recall(context_, input, line, output);
  }
  void remember(Rows input, const DelayLine& line) override { cuda::remember(context_, input, line); }
  void rotary(const RotaryOp& op) override { cuda::rotary(context_, op); }
  void linears(std::span<const LinearOp> ops) override {
    cuda::linears(context_, ops);
    if (++products_in_step_ == kProductsBeforeFlush) context_.queue.flush();
  }
  void experts(const ExpertsOp& op) override { cuda::experts(context_, op); }
  void attention(const AttentionOp& op) override { cuda::attention(context_, op); }
  void latent_attention(const LatentAttentionOp& op) override { cuda::latent_attention(context_, op); }
  void gated_delta(const GatedDeltaOp& op) override { cuda::gated_delta(context_, op); }
  void mamba2(const Mamba2Op& op) override { cuda::mamba2(context_, op); }
  void short_convolution(const ShortConvolutionOp& op) override { cuda::short_convolution(context_, op); }

  void check_finite(Rows hidden, std::span<uint8_t> finite) override {
    cuda::check_finite(context_, hidden, finite);
  }
  void wait() override { context_.finish_downloads(); }
  void gather(Rows input, std::span<const TokenQuery> queries, Rows output) override {
    cuda::gather(context_, input, queries, output);
  }
  void choose_tokens(Rows logits, std::span<const TokenQuery> queries,
                     std::span<TokenLogprob> answers) override {
    cuda::choose_tokens(context_, logits, queries, answers);
  }

  DeviceLimits measure_limits(std::span<const Matrix> /*matrices*/, WeightFormat /*format*/) override {
    return cuda::measure_limits(context_);
  }

 private:
  cuda::Context context_;
  int products_in_step_ = 0;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(const CudaOptions& options) {
  return std::make_unique<CudaDevice>(options);
}

}  // namespace krait
