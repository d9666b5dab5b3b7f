function(krait_add_folders root)
  file(GLOB_RECURSE lists CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${root}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# krait_library(NAME [PUBLIC lib...] [PRIVATE lib...]): krait_NAME, from the sources under this folder.
function(krait_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(krait_${name} STATIC ${sources})
  target_include_directories(krait_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(krait_${name} ${ARGN})
endfunction()

# krait_test(NAME lib...): the program NAME_test, from the *_test.cc files of this folder.
function(krait_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Test code is not worth optimizing, and compiles in half the time without it.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
