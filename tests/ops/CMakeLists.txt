krait_test(ops krait_cpu)
