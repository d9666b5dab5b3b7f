# Without a usable nvcc, krait_cuda only says so.
option(KRAIT_CUDA "Build the CUDA back end if nvcc is found" ON)
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
find_program(CMAKE_CUDA_HOST_COMPILER NAMES $ENV{CUDAHOSTCXX} g++-13 g++-12 g++-14 g++-15)
if(KRAIT_CUDA AND CMAKE_CUDA_COMPILER AND NOT CMAKE_CUDA_HOST_COMPILER)
  message(FATAL_ERROR "nvcc needs an older GCC beside it: install g++-13, name another in CUDAHOSTCXX, "
                      "or leave CUDA out with -DKRAIT_CUDA=OFF")
endif()
if(NOT KRAIT_CUDA OR NOT CMAKE_CUDA_COMPILER)
  add_library(krait_cuda STATIC absent/cuda_device.cc)
  target_link_libraries(krait_cuda PUBLIC krait_ops)
  return()
endif()

# nvcc knows neither GCC 16 nor C++23. So the .cu files, and the headers that they include, are C++20.
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
enable_language(CUDA)
find_package(CUDAToolkit 12.4 REQUIRED)

set(KRAIT_CUDA_ARCHITECTURES "" CACHE STRING "GPUs to compile for, as in 89;90; by default all that nvcc can")
set(architectures ${KRAIT_CUDA_ARCHITECTURES})
if(NOT architectures)
  set(architectures 80 89 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100 120)
  endif()
endif()
# The kernels tell three generations apart, so nvcc's slow front end runs once for each of those.
set(options --expt-relaxed-constexpr --threads=0)
foreach(architecture IN LISTS architectures)
  if(architecture MATCHES "^90a?$")
    list(APPEND options --generate-code=arch=compute_90a,code=sm_90a)
  elseif(architecture LESS 90)
    list(APPEND options --generate-code=arch=compute_80,code=sm_${architecture})
  else()
    list(APPEND options --generate-code=arch=compute_90,code=sm_${architecture})
  endif()
endforeach()

krait_cuda_sources(sources)
file(GLOB library_calls CONFIGURE_DEPENDS runtime/*.cu)
add_library(krait_cuda STATIC ${sources} ${library_calls})
# One unit for each language: nvcc reads the standard headers five times for every one.
set_target_properties(krait_cuda PROPERTIES
  CUDA_ARCHITECTURES OFF CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static UNITY_BUILD_BATCH_SIZE 0)
set_property(TARGET krait_cuda PROPERTY
  CUDA_COMPILER_LAUNCHER ${PROJECT_SOURCE_DIR}/cmake/nvcc-with-report ${CMAKE_CUDA_COMPILER_LAUNCHER})
target_compile_options(krait_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")
target_compile_definitions(krait_cuda PRIVATE KRAIT_CUDA_LIBRARIES="$<TARGET_FILE_DIR:CUDA::cudart_static>")
target_link_libraries(krait_cuda PUBLIC krait_ops PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
