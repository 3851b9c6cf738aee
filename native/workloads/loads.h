/* The loads of the generator. Each checks every reply, and prints its figures as JSON. */
#ifndef PUDICA_LOADS_H
#define PUDICA_LOADS_H

#include "open_loop.h"

/* YCSB's records: hashes of ten fields of 100 bytes. */
void insert_records(const struct schedule *schedule, uint64_t first);
/* Without Zipf, it sends what redis-benchmark can: uniform keys, and updates of the first field. */
void use_records(const struct schedule *schedule, uint64_t records, uint64_t read_percent,
                 bool is_zipf);
/* Makes `schedule->count` whole iterations. */
void scan_records(const struct schedule *schedule, uint64_t records);

/* Stores the subscribers' filters, and updates entries through the script with this SHA-1. */
void publish_events(const struct schedule *schedule, uint64_t size, const char *script);

#endif
