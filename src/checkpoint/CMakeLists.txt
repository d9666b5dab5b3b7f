krait_library(checkpoint PUBLIC krait_base)
