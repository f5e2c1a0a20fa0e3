# Included by the top Makefile. docs/install.md describes the layout.
PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^VERSION = "\(.*\)"/\1/p' tools/verbslab/__init__.py)

.PHONY: install uninstall dist

# The paths reach the scripts through the environment, so no character in them needs quoting.
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)

install: all ## install under PREFIX (/usr/local), staged in DESTDIR if that is given
	@tools/install-files add '$(BUILD)' '$(FOLDERS)' '$(notdir $(PROGRAMS))'

uninstall: ## remove what `make install` put under PREFIX
	@tools/install-files remove

dist: ## pack the sources into verbslab-VERSION.tar.gz
	@tools/dev/make-tarball verbslab-$(VERSION) '$(BUILD)'
