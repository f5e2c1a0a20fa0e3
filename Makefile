BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS ?= -Wall -Wextra
.PHONY: all
all: $(BUILD)/bin/verbslab
$(BUILD)/bin/verbslab: tools/verbslab/launcher.in
	@mkdir -p $(@D)
	sed -e 's|@PROGRAMS@|.|' -e "s|@SOURCE@|$$(realpath --relative-to=$(@D) .)|" $< >$@
	@chmod +x $@
-include tools/verbcheck/build.mk
