#include "layers/short_convolution.h"

namespace krait {

ShortConvolution::ShortConvolution(Inventory& inventory, const std::string& module, ConvolutionShape shape,
                                   bool bias)
    : shape_{shape.channels, shape.taps, inventory.state_format.rollback},
      in_(inventory, {{module + ".in_proj", 3 * shape.channels}}, shape.channels, Scratch::kProjected,
          {.bias = bias}),
      out_(inventory, {{module + ".out_proj", shape.channels}}, shape.channels, Scratch::kResidual,
           {.bias = bias}),
      convolution_(inventory, {module + ".conv"}, shape, bias),
      slots_(&inventory.per_slot(shape_.window_bytes())),
      mixed_(&inventory.scratch(Scratch::kMixed, shape.channels)) {}

void ShortConvolution::forward(Device& device, Rows input, const Norm& norm) const {
  const Rows mixed = mixed_->rows(input.count, shape_.channels);
  device.short_convolution({.shape = shape_,
                            .input = in_.apply(device, input, norm),
                            .convolution = convolution_.get(),
                            .slots = slots_->get(),
                            .output = mixed});
  out_.accumulate(device, mixed);
}

}  // namespace krait
