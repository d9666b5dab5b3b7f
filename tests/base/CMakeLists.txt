krait_test(base krait_base)
