find_package(CURL 7.85 REQUIRED GLOBAL)
find_package(spdlog REQUIRED GLOBAL)
krait_library(checkpoint PUBLIC krait_base PRIVATE CURL::libcurl spdlog::spdlog PkgConfig::pcre2)
