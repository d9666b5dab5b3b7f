find_package(spdlog REQUIRED GLOBAL)
krait_library(engine PUBLIC krait_base krait_cache krait_grammar krait_text krait_models PRIVATE krait_cpu spdlog::spdlog)
