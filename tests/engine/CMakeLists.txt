krait_test(engine krait_engine spdlog::spdlog)
