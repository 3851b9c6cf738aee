/*
 * YCSB's workload A. A value names its record, field and version, from which the rest of it
 * follows. All requests for a record take one link, so we know the version that each read must
 * give.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "loads.h"

#define FIELDS 10
#define VALUE_SIZE 100
#define KEY_PREFIX "user:"
#define KEY_DIGITS 12 /* as redis-benchmark writes them */
#define KEY_SIZE (sizeof KEY_PREFIX - 1 + KEY_DIGITS)
#define ZIPF_EXPONENT 0.99
/* No size is near a multiple of it, or a server's hash seed would decide the number of calls. */
#define SCAN_COUNT "700"
#define READ FIELDS /* in place of the field that an update writes */

struct stamp {
    uint32_t record, field;
    uint64_t version; /* never zero */
};

static struct request {
    uint32_t record, field;
} *requests;
static uint64_t (*versions)[FIELDS]; /* zero until we have read or written the field */
static uint64_t seed, first_record;

static void make_value(char value[VALUE_SIZE], struct stamp stamp)
{
    const char *rest = filler(stamp.version + stamp.record * FIELDS + stamp.field);
    memcpy(mempcpy(value, &stamp, sizeof stamp), rest, VALUE_SIZE - sizeof stamp);
}

static uint64_t version_of(uint64_t request)
{
    return mixed(seed, request) | 1;
}

static void put_key(struct link *link, uint64_t record)
{
    char key[KEY_SIZE + 1] = KEY_PREFIX;
    write_digits(key + KEY_SIZE - KEY_DIGITS, KEY_DIGITS, record);
    put_bytes(link, key, KEY_SIZE);
}

static void put_field(struct link *link, struct stamp stamp)
{
    char name[] = "field0", value[VALUE_SIZE];
    name[5] += (char)stamp.field;
    make_value(value, stamp);
    put_text(link, name);
    put_bytes(link, value, sizeof value);
}

static bool is_number(const struct reply *reply, const char *digits)
{
    return reply->type == ':' && is_text(reply->items[0], digits);
}

static unsigned insert_sender(uint64_t request)
{
    return request % MOST_LINKS;
}

static void put_insert(uint64_t request, struct link *link)
{
    put_command(link, 2 + 2 * FIELDS);
    put_text(link, "HSET");
    put_key(link, first_record + request);
    for (uint32_t field = 0; field < FIELDS; field++)
        put_field(link, (struct stamp){first_record + request, field, version_of(request)});
}

static void on_inserted(uint64_t request, const struct reply *reply)
{
    if (!is_number(reply, "10"))
        quit(WRONG_ANSWER, "record %" PRIu64 " was not stored as new", first_record + request);
    complete(request);
}

void insert_records(const struct schedule *schedule, uint64_t first)
{
    seed = schedule->seed, first_record = first;
    run_open_loop(schedule, &(struct load){.senders = MOST_LINKS,
                                           .sender_of = insert_sender,
                                           .put = put_insert,
                                           .on_reply = on_inserted});
}

static unsigned use_sender(uint64_t request)
{
    return requests[request].record % MOST_LINKS;
}

static void put_use(uint64_t number, struct link *link)
{
    struct request request = requests[number];
    put_command(link, request.field == READ ? 2 : 4);
    put_text(link, request.field == READ ? "HGETALL" : "HSET");
    put_key(link, request.record);
    if (request.field != READ)
        put_field(link, (struct stamp){request.record, request.field, version_of(number)});
}

static bool is_whole_record(uint32_t record, const struct reply *reply)
{
    unsigned seen = 0;
    for (size_t i = 0; i < reply->count && reply->count == 2 * FIELDS; i += 2) {
        struct bytes name = reply->items[i], value = reply->items[i + 1];
        if (name.size != 6 || memcmp(name.at, "field", 5) || value.size != VALUE_SIZE)
            return false;
        uint64_t field = read_digits(name.at + 5, 1);
        if (field >= FIELDS)
            return false;
        uint64_t *version = &versions[record][field];
        if (!*version)
            memcpy(version, value.at + offsetof(struct stamp, version), sizeof *version);
        char expected[VALUE_SIZE];
        make_value(expected, (struct stamp){record, (uint32_t)field, *version});
        if (memcmp(expected, value.at, VALUE_SIZE))
            return false;
        seen |= 1u << field;
    }
    return seen == (1u << FIELDS) - 1;
}

static void on_used(uint64_t number, const struct reply *reply)
{
    struct request request = requests[number];
    if (request.field == READ && !is_whole_record(request.record, reply))
        quit(WRONG_ANSWER, "a read of record %u gave other than what was written", request.record);
    if (request.field != READ && !is_number(reply, "0"))
        quit(WRONG_ANSWER, "an update found no record %u", request.record);
    if (request.field != READ)
        versions[request.record][request.field] = version_of(number);
    complete(number);
}

/* Returns, for each record, the sum of the weights up to it. */
static double *zipf_weights(uint64_t records)
{
    double *sums = zeroed(records, sizeof *sums), sum = 0;
    for (uint64_t rank = 0; rank < records; rank++)
        sums[rank] = sum += pow((double)rank + 1, -ZIPF_EXPONENT);
    return sums;
}

static uint64_t drawn(const double *sums, uint64_t records, uint64_t bits)
{
    double point = ldexp((double)bits, -64) * sums[records - 1];
    uint64_t low = 0, high = records - 1;
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (sums[middle] < point)
            low = middle + 1;
        else
            high = middle;
    }
    /* By a prime above any count, so that popular records were not stored side by side. */
    return low * 2654435761 % records;
}

void use_records(const struct schedule *schedule, uint64_t records, uint64_t read_percent,
                 bool is_zipf)
{
    seed = schedule->seed;
    requests = zeroed(schedule->count, sizeof *requests);
    versions = zeroed(records, sizeof *versions);
    const double *sums = is_zipf ? zipf_weights(records) : NULL;
    for (uint64_t i = 0; i < schedule->count; i++) {
        uint64_t where = mixed(seed + 1, i), what = mixed(seed + 2, i);
        requests[i].record = sums ? drawn(sums, records, where) : where % records;
        uint32_t field = is_zipf ? what / 100 % FIELDS : 0;
        requests[i].field = what % 100 < read_percent ? READ : field;
    }
    run_open_loop(schedule, &(struct load){.senders = MOST_LINKS,
                                           .sender_of = use_sender,
                                           .put = put_use,
                                           .on_reply = on_used});
}

static uint64_t record_of(struct bytes key)
{
    if (key.size != KEY_SIZE || memcmp(key.at, KEY_PREFIX, KEY_SIZE - KEY_DIGITS))
        return UINT64_MAX;
    return read_digits(key.at + KEY_SIZE - KEY_DIGITS, KEY_DIGITS);
}

/* Marks each record with `pass`, and returns how many there were. SCAN may name one twice. */
static uint64_t scan_once(struct link *link, uint64_t *marks, uint64_t records, uint64_t pass)
{
    char cursor[24] = "0";
    uint64_t found = 0, calls = 0;
    do {
        put_command(link, 4);
        for (const char **word = (const char *[]){"SCAN", cursor, "COUNT", SCAN_COUNT, NULL};
             *word;)
            put_text(link, *word++);
        const struct reply *reply = await_reply(link);
        if (!reply->count || reply->items[0].size >= sizeof cursor || calls++ > records)
            quit(WRONG_ANSWER, "SCAN gave a bad cursor");
        *(char *)mempcpy(cursor, reply->items[0].at, reply->items[0].size) = 0;
        for (size_t i = 1; i < reply->count; i++) {
            uint64_t record = record_of(reply->items[i]);
            if (record >= records)
                quit(WRONG_ANSWER, "SCAN gave a key that was never stored");
            found += marks[record] != pass;
            marks[record] = pass;
        }
    } while (strcmp(cursor, "0"));
    return found;
}

void scan_records(const struct schedule *schedule, uint64_t records)
{
    struct link link;
    open_link(&link, schedule->address);
    uint64_t *marks = zeroed(records, sizeof *marks), started = nanoseconds();
    for (uint64_t pass = 1; pass <= schedule->count; pass++) {
        uint64_t found = scan_once(&link, marks, records, pass);
        if (found != records)
            quit(WRONG_ANSWER, "SCAN gave %" PRIu64 " of %" PRIu64 " keys", found, records);
    }
    printf("{\"operations\": %" PRIu64 ", \"seconds\": %.9f}\n", schedule->count * records,
           (double)(nanoseconds() - started) / 1e9);
}
