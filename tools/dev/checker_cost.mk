.PHONY: checker-cost
checker-cost: $(BUILD)/bin/checker_cost

$(BUILD)/bin/checker_cost: tools/dev/checker_cost.c $(BUILD)/settings
	$(call SHOW,build) $(COMPILE) -o $@ $< $(LDFLAGS) -libverbs
