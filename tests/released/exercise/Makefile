# Needs a C compiler and libibverbs. For rdma_cm: make CPPFLAGS=-DHAVE_RDMACM LDLIBS=-lrdmacm
CFLAGS ?= -O2 -g -Wall -Wextra
override CFLAGS += -std=c11 -iquote common
override LDLIBS += -libverbs
OBJECTS := pingpong.o $(patsubst %.c,%.o,$(wildcard common/*.c))

pingpong: $(OBJECTS)
$(OBJECTS): $(wildcard common/*.h)
clean:
	rm -f pingpong $(OBJECTS)
