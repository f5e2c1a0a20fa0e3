/* What the parts of the library offer each other, by file. */
#ifndef VERBCHECK_CHECKER_H
#define VERBCHECK_CHECKER_H

#include "../model/model.h"
#include "../output/names.h"
#include "../output/report.h"
#include "../base/settings.h"
#include "../output/trace.h"

/* process.c: start, fork, exit, and the checker's own thread. */
void process_uses_verbs(void);
void process_start_watch(void);
extern _Atomic bool verbs_in_use; /* may be read without the lock */

/* cq.c, qp.c, modify.c, srq.c, memory.c: the life of each object. */
struct ibv_cq_ex *hook_create_cq_ex(struct ibv_context *, struct ibv_cq_init_attr_ex *);
struct ibv_qp *hook_create_qp_ex(struct ibv_context *, struct ibv_qp_init_attr_ex *);
struct ibv_srq *hook_create_srq_ex(struct ibv_context *, struct ibv_srq_init_attr_ex *);
void cq_forget(struct cq *cq);
void qp_forget(struct qp *qp);
void qp_set_state(struct qp *qp, enum ibv_qp_state state);
enum ibv_qp_state qp_refresh_state(struct qp *qp); /* asks the device */
void srq_forget(struct srq *srq);
void region_forget(struct region *region);
const struct origin *region_deregistered_at(const struct device *device, uint32_t lkey);

/* in_use.c: what may not be released yet. */
void check_region_unused(const struct region *region);
void check_pd_unused(const struct ibv_pd *pd);
void check_cq_unused(const struct cq *cq);
void check_srq_unused(const struct srq *srq);
void check_channel_unused(const struct ibv_comp_channel *channel);
void check_events_acked(const char *kind, uint32_t taken, const uint32_t *acked,
                        pthread_mutex_t *mutex, const struct origin *created);

/* limits.c: which limit a failed call hit. */
void explain_cq_failure(struct ibv_context *context, long entries, long vector);
void explain_qp_failure(struct ibv_context *context, const struct ibv_qp_cap *cap, bool has_srq);
void explain_srq_failure(struct ibv_context *context, const struct ibv_srq_attr *attr);
void explain_depth_failure(struct ibv_context *context, const struct ibv_qp_attr *attr, int mask);
void explain_region_failure(struct ibv_context *context, const void *address, size_t length,
                            unsigned access, int error);

/* address.c: address vectors and the path MTU. */
bool check_address(struct ibv_context *context, const struct ibv_ah_attr *address);
void explain_address_failure(struct ibv_context *context, const struct ibv_ah_attr *address,
                             int error);
void check_path_mtu(struct qp *qp, uint8_t port, enum ibv_mtu mtu);
void record_address(struct qp *qp, const struct ibv_ah_attr *address);

/* ledger.c: the outstanding requests of each queue. */
extern uint64_t last_request_id;
struct request *request_new(struct queue *queue, int opcode, uint64_t wr_id,
                            const struct ibv_sge *sges, int count);
void ledger_add(struct request *request);
void ledger_remove(struct request *request);
void ledger_clear(struct queue *queue);
void ledger_trim(struct queue *queue);
void ledger_give_up(struct queue *queue, const char *reason);
bool ledger_checkable(const struct queue *queue);
void ledger_each_queue(void (*visit)(struct queue *, const struct region *), const struct region *);
void check_room(const struct request *request);

/* buffers.c: local buffers. */
void buffers_posted(struct request *request);
void buffers_released(struct request *request);
void buffers_deregistered(struct request *request, const struct region *region);
void explain_first_flush(const struct request *request);
void explain_local_failure(const struct request *request, enum ibv_wc_status status);

/* overlap.c: the bytes on which outstanding requests land. */
void overlap_claim(struct span *span);
void overlap_unclaim(struct span *span);
bool overlap_possible(const struct request *request); /* one lands on it, or did lately */
bool overlap_between(const struct request *one, const struct request *other);

/* mapped.c: whether memory is still there. */
bool is_mapped(char *bytes, size_t size);

/* changed.c: sources that change while they are outstanding. */
void changed_posted(struct request *request, const struct ibv_send_wr *wr);
void changed_accepted(struct request *request);
void changed_completed(struct qp *qp, struct request *request);

/* peer.c: finding the other end, and comparing the two. */
void peer_publish(struct qp *qp);
void peer_look_ahead(void);
void peer_search(struct qp *qp);
const struct fact *peer_fact(const struct qp *qp);
const struct fact *peer_confirm(struct qp *qp);
void peer_disconnect(struct qp *qp);
unsigned peer_unseen_count(void);

/* remote.c: READs, WRITEs and atomics, against what the peer allows. */
void check_remote_access(struct qp *qp, struct request *request);
void explain_remote_failure(struct qp *qp, struct request *request);

/* starve.c: SENDs that find no receive. */
void publish_receive_bounds(void);
void starve_posted(struct qp *qp, struct request *request);
void starve_tick(void);
void explain_rnr_failure(const struct qp *qp, const struct request *request);

/* post.c and post_ex.c: the two ways to post. */
int hook_post_send(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
int hook_post_recv(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int hook_post_srq_recv(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int hook_bind_mw(struct ibv_qp *, struct ibv_mw *, struct ibv_mw_bind *);
struct request *admit_send(struct qp *qp, const struct ibv_send_wr *wr);
void settle_posts(struct request *first, size_t accepted, int result, uint64_t time);
void post_ex_attach(struct qp *qp);

/* wr_list.c: copies of send requests. */
struct ibv_send_wr *wr_list_add(struct wr_list *list, const struct ibv_send_wr *wr);
void wr_set_data(struct ibv_send_wr *copy, const struct ibv_sge *sges, size_t count);
void wr_list_clear(struct wr_list *list);

/* poll.c, poll_ex.c and completion.c: the two ways to poll, and what a completion means. */
int hook_poll_cq(struct ibv_cq *, int, struct ibv_wc *);
void poll_ex_attach(struct cq *cq);
bool completion_polled(struct cq *cq, const struct ibv_wc *wc); /* true for a receive */

/* wakeup.c: arming and events. sleep.c finds the sleeps. */
int hook_req_notify_cq(struct ibv_cq *, int);
void wakeup_polled(struct cq *cq, bool emptied);
void wakeup_completed(struct cq *cq, const struct request *request);
void check_sleep(const struct handle_record *channel);

/* strict.c: the harsh device. */
bool strict_refuses(const struct request *request);
bool strict_can_hold(const struct qp *qp, const struct ibv_send_wr *wr);
void strict_hold(struct qp *qp, const struct ibv_send_wr *wr);
void strict_release(struct qp *qp);
void strict_release_all(void);
void strict_tick(void);
bool strict_feigns_empty(struct cq *cq);
int strict_poll(struct cq *cq, int wanted, struct ibv_wc *wc);
void strict_poison_failed(struct ibv_wc *wc, bool receive);
void strict_poison_unfilled(struct ibv_wc *wc, int count);

#endif
