/* --strict: the harsh device. */
#ifndef VERBCHECK_STRICT_H
#define VERBCHECK_STRICT_H

#include "../model/model.h"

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
