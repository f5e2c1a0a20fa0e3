/* adder: README.md says what this program has to do. */
#define _GNU_SOURCE
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/vl.h"

struct options {
    uint16_t port;
};

static _Noreturn void usage(void)
{
    fputs("usage: adder [-p PORT]\n", stderr);
    exit(2);
}

static long number(const char *text, long least, long most)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end != '\0' || value < least || value > most)
        usage();
    return value;
}

static struct options parse(int argc, char **argv)
{
    struct options options = {.port = 18515};
    for (int flag; (flag = getopt(argc, argv, "p:")) != -1;) {
        if (flag == 'p')
            options.port = (uint16_t)number(optarg, 1, UINT16_MAX);
        else
            usage();
    }
    if (optind != argc)
        usage();
    return options;
}

int main(int argc, char **argv)
{
    struct options options = parse(argc, argv);

    /* Your program goes here. */
    fprintf(stderr, "adder: nothing is written yet (port %u)\n", options.port);
    return 1;
}
