krait_library(layers PUBLIC krait_ops)
