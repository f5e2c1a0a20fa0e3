.PHONY: test-hosts rxe-facts

# HOSTS picks cases by name. Debian 13 alone needs fewer packages than the rest.
test-hosts: ## as root: run `make demo` on other systems, each in a root folder of its own
	@tools/install-packages $(if $(filter debian_13,$(HOSTS)),hosts,all-hosts)
	$(PYTHON) -m pytest -v --durations=0 tests/hosts/systems.py -k '$(HOSTS)' $(ARGS)

rxe-facts: all ## show how Soft-RoCE answers some mistakes, on each of the lab's kernels
	@$(COMPILE) -o $(BUILD)/rxe_facts tests/hosts/rxe_facts.c tests/verbcheck/cases/fixture.c \
	    $(LDFLAGS) -libverbs -pthread
	@for kernel in 6.1 6.12 newest; do \
	    $(BUILD)/bin/verbslab run --kernel $$kernel $(BUILD)/rxe_facts || exit; done
