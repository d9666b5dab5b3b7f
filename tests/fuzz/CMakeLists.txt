# scripts/fuzz builds this, with Clang.
if(KRAIT_SANITIZE MATCHES fuzzer)
  add_executable(fuzz targets.cc)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz PRIVATE krait_launch krait_models krait_text spdlog::spdlog)
endif()
