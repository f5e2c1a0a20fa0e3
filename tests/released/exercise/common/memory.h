/* Memory for registering. Allocate all buffers first and register them afterwards:
 * then a failed registration can say how much the whole run needs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The kernel pins whole pages. */
size_t whole_pages(size_t bytes);

/* Zeroed, and starting on a page. Release it with free(), after ibv_dereg_mr(). */
void *memory_alloc(size_t bytes);

/* For an ibv_reg_mr() that has just returned NULL: explains errno, and returns false. */
bool registration_failed(void);
