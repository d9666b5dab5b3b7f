#include "layers/convolution.h"

namespace krait {

Convolution::Convolution(Inventory& inventory, const std::vector<std::string>& modules,
                         ConvolutionShape shape, bool bias) {
  const int share = shape.channels / static_cast<int>(modules.size());
  std::vector<TensorPart> weights;
  std::vector<TensorPart> biases;
  for (const std::string& module : modules) {
    weights.push_back({module + ".weight", {share, 1, shape.taps}});
    biases.push_back({module + ".bias", {share}});
  }
  // Checkpoints hold [channels][1][taps]; the operations want [taps][channels].
  taps_ = &inventory.vector(std::move(weights), [shape](std::vector<float>& values) {
    const std::vector<float> stored = values;
    for (size_t i = 0; i < stored.size(); ++i)
      values[i % shape.taps * shape.channels + i / shape.taps] = stored[i];
  });
  if (bias) bias_ = &inventory.vector(std::move(biases));
}

}  // namespace krait
