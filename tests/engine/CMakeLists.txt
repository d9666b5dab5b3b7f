krait_test(engine krait_engine)
