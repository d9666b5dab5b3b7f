if(KRAIT_XGRAMMAR_DIR)
  krait_test(grammar krait_engine GTest::gmock)
endif()
