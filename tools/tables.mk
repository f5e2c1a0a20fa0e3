.PHONY: tables

tables: ## rewrite the table in docs/mistakes.md from the headers
	PYTHONPATH=tools $(PYTHON) -m verbslab.mistake_table
