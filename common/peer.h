/* What the two sides tell each other over TCP after the hello. No payload goes this
 * way. The connection stays open because an idle QP never learns that its peer has
 * died, while a socket does. */
#pragma once

#include "core/vl.h"

/* In the order in which they come. PROGRESS, FAILED and ALIVE can come at any time. */
enum peer_message {
    PEER_CM_PORT,  /* where the server's rdma_cm listens */
    PEER_ADDRESS,  /* of my QP, when rdma_cm is not used */
    PEER_READY,    /* my QP can receive */
    PEER_PROGRESS, /* I am still getting completions */
    PEER_DONE,     /* I need nothing more from your QP */
    PEER_CLEAN,    /* and my queues held no surprise when I drained them */
    PEER_FAILED,   /* with the reason */
    PEER_ALIVE,    /* the answer to PROGRESS */
    PEER_MESSAGES
};

enum { REASON_BYTES = 200 };

/* The contents of the messages. Each message carries the fields named after it. */
struct peer_news {
    uint16_t cm_port;
    struct vl_address address;
    uint64_t done_count, done_time; /* a time of 0: I have not compared the payloads */
    char failed_reason[REASON_BYTES + 1];
};

struct peer {
    int socket; /* -1 if there is none */
    bool closed, garbled, silent;
    bool heard[PEER_MESSAGES];
    struct peer_news news;
    uint64_t progress_at; /* when its last PEER_PROGRESS came */
    uint64_t messages;    /* of all kinds, so far */
    uint8_t inbox[1 + REASON_BYTES];
    size_t length;
};

/* Plain bytes. Sending reports nothing: a broken connection shows at the next read.
 * Receiving adds what has arrived to the `*have` bytes in the buffer, up to `capacity`,
 * and returns false, without a message, when the connection has ended. */
void peer_send(const struct peer *peer, const void *bytes, size_t length);
bool peer_receive(const struct peer *peer, uint8_t *buffer, size_t *have, size_t capacity);

void peer_tell(struct peer *peer, enum peer_message message, const struct peer_news *news);

/* Takes in what has arrived, without blocking. */
void peer_listen(struct peer *peer);

/* The part of peer_listen() that needs no socket: takes whole messages out of the inbox. */
void peer_parse(struct peer *peer);

/* True once the peer has failed, gone, or talked nonsense. peer_report() says which. */
bool peer_lost(const struct peer *peer);
bool peer_report(const struct peer *peer, const char *waiting_for);

/* Waits for a message. The timeout starts anew whenever the peer makes progress. */
bool peer_await(struct peer *peer, enum peer_message message, uint64_t timeout,
                const char *waiting_for);
