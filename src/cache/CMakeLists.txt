find_package(spdlog REQUIRED GLOBAL)
krait_library(cache PUBLIC krait_base PRIVATE spdlog::spdlog)
