/* How many threads answer requests. */
#ifndef PUDICA_WORKERS_H
#define PUDICA_WORKERS_H

/* One, unless the back end defines it: one whose workers only wait for results can use more. */
unsigned backend_workers_per_thread(void);

/* At least `options.threads`, and at most MAX_THREADS. */
unsigned worker_count(void);

#endif
