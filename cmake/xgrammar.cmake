# The target xgrammar, from the unpacked source distribution in KRAIT_XGRAMMAR_DIR. Its own CMake project compiles
# 29 files at -O3 with link-time optimization and -Werror; as two units it takes a fraction of that time.
file(GLOB sources ${KRAIT_XGRAMMAR_DIR}/cpp/*.cc ${KRAIT_XGRAMMAR_DIR}/cpp/converter_ext/*.cc
     ${KRAIT_XGRAMMAR_DIR}/cpp/support/*.cc)
if(NOT sources)
  message(FATAL_ERROR "KRAIT_XGRAMMAR_DIR does not hold XGrammar's sources: ${KRAIT_XGRAMMAR_DIR}")
endif()
# What runs for each token of the vocabulary. minimax_m3.cc only has a private name in common with the other unit.
set(masks ${sources})
list(FILTER masks INCLUDE REGEX "/(earley_parser|grammar_matcher|grammar_compiler|compiled_grammar|minimax_m3)\\.cc$")
list(REMOVE_ITEM sources ${masks})

add_library(xgrammar_masks OBJECT ${masks})
add_library(xgrammar STATIC ${sources} $<TARGET_OBJECTS:xgrammar_masks>)
target_compile_options(xgrammar PRIVATE $<$<CONFIG:Release>:-Og>)
foreach(target xgrammar xgrammar_masks)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                        COMPILE_WARNING_AS_ERROR OFF EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${target} PRIVATE -w)
  target_compile_definitions(${target} PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0)
  target_include_directories(${target} SYSTEM PUBLIC ${KRAIT_XGRAMMAR_DIR}/include
                             ${KRAIT_XGRAMMAR_DIR}/3rdparty/dlpack/include PRIVATE ${KRAIT_XGRAMMAR_DIR}/3rdparty/picojson)
endforeach()
