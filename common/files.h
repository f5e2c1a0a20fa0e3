/* The two ends of a stream: --input and --output. There is no RDMA here. "-" is stdin or
 * stdout. A function that returns false or -1 has already said why on stderr. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

bool input_open(const char *name);

/* As read(2): what has come, or 0 at the end. It waits for as long as the source pauses, but
 * fails if `socket` becomes readable, which means that the peer has left. */
ssize_t input_read(void *buffer, size_t size, int socket);

/* A regular file is written under a temporary name, and gets its own only in output_commit().
 * Any other exit, by Ctrl-C too, removes it. With "-", what the program prints goes to stderr.
 * With NULL, the data goes nowhere. */
bool output_open(const char *name);
bool output_write(const void *bytes, size_t length);
bool output_commit(void);
