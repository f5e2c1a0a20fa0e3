.PHONY: pictures

pictures: all ## run the lessons and twins again, for the READMEs' timelines and packets
	@PYTHONPATH=tools VERBSLAB_PROGRAMS=$(BUILD)/bin $(PYTHON) -B -m verbslab.timeline.readmes
