function(krait_add_folders root)
  file(GLOB_RECURSE lists CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${root}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# The files of a folder compile as one, which halves the time to build and to lint. So their private names must
# differ. -DCMAKE_UNITY_BUILD=OFF compiles each by itself.
function(krait_group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# krait_library(NAME [PUBLIC lib...] [PRIVATE lib...]): krait_NAME, from the sources under this folder.
function(krait_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(krait_${name} STATIC ${sources})
  krait_group_by_folder(krait_${name})
  target_include_directories(krait_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(krait_${name} ${ARGN})
endfunction()

# krait_test(NAME lib...): the program NAME_test, from the *_test.cc files of this folder.
function(krait_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
  add_executable(${name}_test ${sources})
  krait_group_by_folder(${name}_test)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Test code is not worth optimizing, and compiles in half the time without it.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

# The sources of the CUDA back end that the emulator runs too: all but what calls NVIDIA's libraries.
function(krait_cuda_sources result)
  set(folder ${PROJECT_SOURCE_DIR}/src/backend/cuda)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/*.cu)
  list(FILTER sources EXCLUDE REGEX "/cuda/(absent/|runtime/.*\\.cu$)")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()
