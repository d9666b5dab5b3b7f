cmake_minimum_required(VERSION 3.25)
project(krait VERSION 0.1.0 LANGUAGES CXX)

option(KRAIT_TESTS "Build the tests" OFF)
option(KRAIT_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${KRAIT_WERROR})
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)

include(cmake/targets.cmake)

# Every folder of src/ and tests/ that has a CMakeLists.txt is one target and finds its own libraries.
krait_add_folders(src)
if(KRAIT_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  krait_add_folders(tests)
  add_subdirectory(bench)
endif()
