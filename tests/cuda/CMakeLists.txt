# The CUDA back end is tested twice: on a GPU by scripts/gpu-check, and on the emulator by scripts/test-cuda.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(cuda_devices OBJECT ${sources})
krait_group_by_folder(cuda_devices)
target_compile_options(cuda_devices PRIVATE -O0)
target_link_libraries(cuda_devices PUBLIC op_suite)

if(KRAIT_CUDA AND CMAKE_CUDA_COMPILER)
  add_executable(gpu_ops_test)
  target_link_libraries(gpu_ops_test PRIVATE cuda_devices op_suite krait_cuda)
endif()

# The emulator's fibers are written for x86-64, and it has sanitizers of its own.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR KRAIT_SANITIZE)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS emulator/*.cc)
add_library(gpu_emulator STATIC ${sources})
target_include_directories(gpu_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(gpu_emulator PUBLIC krait_ops)

# Gives a target the kernels' own source, as C++ under the sanitizers.
function(krait_emulate target)
  get_target_property(sources ${target} SOURCES)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
  set(sanitizers -fsanitize=address,alignment,bounds -fno-sanitize-recover=all)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(${target} PRIVATE KRAIT_EMULATED)
  target_compile_options(${target} PRIVATE -O1 -g1 -fno-strict-aliasing -Wno-unknown-pragmas ${sanitizers})
  target_link_options(${target} PUBLIC ${sanitizers})
  target_link_libraries(${target} PUBLIC gpu_emulator)
endfunction()

krait_cuda_sources(sources)
add_library(krait_emulated_cuda STATIC ${sources})
krait_emulate(krait_emulated_cuda)

add_executable(emulated_ops_test planted_faults_test.cu)
krait_emulate(emulated_ops_test)
target_link_libraries(emulated_ops_test PRIVATE cuda_devices op_suite krait_emulated_cuda)

add_executable(krait_emulated)
target_link_libraries(krait_emulated PRIVATE krait_cli krait_emulated_cuda)
