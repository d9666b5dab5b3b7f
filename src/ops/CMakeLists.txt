krait_library(ops PUBLIC krait_base)
