krait_library(engine PUBLIC krait_base krait_text)
