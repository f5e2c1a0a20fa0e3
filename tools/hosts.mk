.PHONY: test-hosts

# HOSTS picks cases by name. Debian 13 alone needs fewer packages than the rest.
test-hosts: ## as root: run `make demo` on other systems, each in a root folder of its own
	@tools/install-packages $(if $(filter debian_13,$(HOSTS)),hosts,all-hosts)
	$(PYTHON) -m pytest -v --durations=0 tests/hosts/systems.py -k '$(HOSTS)' $(ARGS)
