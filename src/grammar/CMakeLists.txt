# Without XGrammar, every grammar is refused.
set(KRAIT_XGRAMMAR_DIR "" CACHE PATH "XGrammar's unpacked source distribution, for structured output")
file(GLOB own CONFIGURE_DEPENDS *.cc)
if(KRAIT_XGRAMMAR_DIR)
  add_library(krait_grammar STATIC ${own} xgrammar/library.cc)
  include(${PROJECT_SOURCE_DIR}/cmake/xgrammar.cmake)
  target_link_libraries(krait_grammar PRIVATE xgrammar)
else()
  add_library(krait_grammar STATIC ${own} absent/library.cc)
endif()
krait_group_by_folder(krait_grammar)
target_link_libraries(krait_grammar PUBLIC krait_text)
# XGrammar does the work.
target_compile_options(krait_grammar PRIVATE $<$<CONFIG:Release>:-O1>)
