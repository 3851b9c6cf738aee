/*
 * core_test TEST FILE BACK_END. The file holds a master key and then two wrapped keys of one size.
 * Built with MODELLED, it puts all that may need AVX-512 into transactions, for the model to run.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/crt.h"
#include "core/split.h"
#include "core/step.h"
#include "requests/requests.h"
#include "service/back_ends.h"

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

#ifdef MODELLED
#include <immintrin.h>

extern char __executable_start[], __bss_start[], _end[];

/* A transaction cannot fault a page in. */
static __attribute__((noinline)) void touch_pages(void)
{
    char stack[2 * PUDICA_STACK_SIZE];
    touch_to_read(__executable_start, __bss_start);
    touch_to_write(__bss_start, _end);
    fill_bytes(stack, 0, sizeof stack);
}

#define COMPUTE(work) (touch_pages(), CHECK(_xbegin() == _XBEGIN_STARTED), (work), _xend())
#else
#define COMPUTE(work) (work)
#endif

static enum pudica_back_end back_end;
static struct {
    block master;
    struct pudica_named_key named[2];
} given;
static struct pudica_workspace workspace;
static struct pudica_job job, saved;
static unsigned aborts_left, tries, pauses, rewind_at_try;
static unsigned long paused_microseconds;

block pudica_host_master_key(void)
{
    return given.master;
}

bool pudica_host_is_public(struct pudica_workspace *w, const void *start, size_t size)
{
    (void)w;
    return !ranges_overlap(start, size, &given.master, sizeof given.master);
}

/* The workspace starts dirty: nothing may depend on what an attacker left in it. */
static enum pudica_status step(void)
{
    enum pudica_status status;
    memset(&workspace, rand(), sizeof workspace);
    COMPUTE(status = pudica_step(&workspace, &job));
    return status;
}

/* For a step that must end before any arithmetic, and so needs no model. */
static enum pudica_status refusal(void)
{
    memset(&workspace, rand(), sizeof workspace);
    return pudica_step(&workspace, &job);
}

uint64_t pudica_host_transact(struct pudica_worker *worker, struct pudica_job *unused)
{
    (void)worker, (void)unused;
    if (++tries == rewind_at_try)
        job.step = 0;
    return aborts_left ? (aborts_left--, PUDICA_TRANSACTION_ABORTED | RTM_CONFLICT) : step();
}

bool pudica_host_pause(struct pudica_worker *worker, unsigned microseconds)
{
    (void)worker;
    pauses++;
    paused_microseconds += microseconds;
    return true;
}

static size_t key_bytes(void)
{
    return given.named[0].key.bits / 8;
}

/* In limbs: one entry of the table, or one value of the state. */
static size_t element(void)
{
    size_t n = key_bytes() / 16;
    return back_end == PUDICA_IFMA ? 8 * PUDICA_PAIR_VECTORS(n) : n;
}

static void begin(unsigned splits, uint8_t seed, uint8_t input, unsigned steps)
{
    job = (struct pudica_job){.key = &given.named[0].key, .back_end = back_end};
    job.result_size = PUDICA_NO_RESULT;
    job.order.splits = splits;
    job.order.seed[0] = seed;
    memset(job.order.input + 1, input, key_bytes() - 1);
    for (; job.step < steps; job.step++)
        CHECK(step() == PUDICA_OK);
}

static bool released_nothing(void)
{
    static const uint8_t zeros[PUDICA_MAX_BYTES];
    return job.result_size == PUDICA_NO_RESULT && !memcmp(job.output, zeros, sizeof zeros);
}

/* Mostly zeros and ones, which is where carries go wrong. */
static void awkward(limb *out, size_t n, int style)
{
    for (size_t i = 0; i < n; i++) {
        limb random = (limb)rand() << 42 ^ (limb)rand() << 21 ^ (limb)rand();
        limb choices[] = {random, ~(limb)0, ~(limb)0, 0, 1, ~(limb)1, (limb)1 << 63};
        out[i] = choices[style < 4 ? style : rand() % 7];
    }
}

static void test_adx_agrees(void)
{
    size_t n = key_bytes() / 16;
    for (int round = 0; round < 5000; round++) {
        limb a[n], b[n], prime[n], product[2][n], square[2][n];
        awkward(a, n, round % 6);
        awkward(b, n, round / 6 % 6);
        awkward(prime, n, round / 36 % 6);
        prime[0] |= 1;
        prime[n - 1] |= (limb)1 << 63;
        for (int adx = 0; adx < 2; adx++) {
            pudica_field_init(&workspace.field, prime, NULL, n, adx);
            pudica_field_mul(&workspace.field, product[adx], a, b);
            pudica_field_sqr(&workspace.field, square[adx], a);
        }
        CHECK(!memcmp(product[0], product[1], sizeof product[0]));
        CHECK(!memcmp(square[0], square[1], sizeof square[0]));
    }
}

/* Whether one number of a pair's product is that of the portable code, whose R is smaller. */
static bool is_product(const limb *pair, size_t half, const limb *prime, const limb *a,
                       const limb *b, size_t n, const struct pudica_pair_field *pairs)
{
    struct pudica_field f;
    limb got[n], expected[n];
    pudica_field_init(&f, prime, NULL, n, false);
    pudica_field_mul(&f, expected, a, b);
    pudica_field_normalise(&f, expected);
    pudica_pair_to_words(pairs, got, pair, half);
    CHECK(pudica_less(got, prime, n));
    for (size_t bits = 64 * n; bits < 52 * PUDICA_PAIR_LIMBS(n); bits++) {
        limb carry = pudica_add(got, got, got, ~(limb)0, n);
        pudica_sub(got, got, prime, mask_from_bit(carry) | ~pudica_less(got, prime, n), n);
    }
    return pudica_equal(got, expected, n);
}

enum { BATCH = 8 };
static struct {
    struct pudica_pair_field f;
    limb a[PUDICA_PAIR_LANES], b[PUDICA_PAIR_LANES], out[2][PUDICA_PAIR_LANES];
} batch[BATCH / 2];

static void multiply_batch(void)
{
    for (size_t i = 0; i < BATCH / 2; i++) {
        pudica_pair_mul(&batch[i].f, batch[i].out[0], batch[i].a, batch[i].b);
        pudica_pair_sqr(&batch[i].f, batch[i].out[1], batch[i].a);
    }
    pudica_pair_wipe_registers();
}

static void test_ifma_agrees(void)
{
    size_t n = key_bytes() / 16;
    limb a[BATCH][n], b[BATCH][n], prime[BATCH][n];
    for (int round = 0; round < 6 * 6 * 6 * BATCH; round += BATCH) {
        for (int i = 0; i < BATCH; i++) {
            awkward(a[i], n, (round + i) % 6);
            awkward(b[i], n, (round + i) / 6 % 6);
            awkward(prime[i], n, (round + i) / 36 % 6);
            prime[i][0] |= 1;
            prime[i][n - 1] |= (limb)1 << 63;
        }
        for (int i = 0; i < BATCH; i += 2) {
            struct pudica_pair_field *f = &batch[i / 2].f;
            pudica_pair_field_init(f, prime[i], prime[i + 1], n);
            pudica_pair_from_words(f, batch[i / 2].a, a[i], a[i + 1]);
            pudica_pair_from_words(f, batch[i / 2].b, b[i], b[i + 1]);
        }
        COMPUTE(multiply_batch());
        for (int i = 0; i < BATCH; i++) {
            const struct pudica_pair_field *f = &batch[i / 2].f;
            for (int square = 0; square < 2; square++) {
                limb *out = batch[i / 2].out[square];
                for (size_t lane = 0; lane < f->lanes; lane++)
                    CHECK(out[lane] >> 52 == 0);
                pudica_pair_normalise(f, out);
                CHECK(is_product(out, i % 2, prime[i], a[i], square ? a[i] : b[i], n, f));
            }
        }
    }
}

static void test_splits_agree(void)
{
    static const unsigned splits[] = {1, 2, 3, 7, 31, 32, 128, 256, 1023, PUDICA_MAX_SPLITS};
    enum pudica_back_end tested = back_end;
    back_end = PUDICA_PORTABLE;
    begin(1, 0, 0x5a, 1);
    back_end = tested;
    saved = job;
    CHECK(job.result_size == key_bytes());
    for (size_t i = 0; i < sizeof splits / sizeof splits[0]; i++) {
#ifdef MODELLED
        /* Transactions are slow here, and the shortest key has the shortest steps. */
        if (splits[i] > 32 && key_bytes() > 128)
            break;
#endif
        begin(splits[i], (uint8_t)i, 0x5a, splits[i] - 1);
        CHECK(released_nothing());
        CHECK(step() == PUDICA_OK);
        CHECK(!memcmp(job.output, saved.output, sizeof job.output));
    }
}

static void flipping_fails(void *start, size_t size)
{
    for (uint8_t *byte = start; byte < (uint8_t *)start + size; byte++) {
        uint8_t bit = (uint8_t)(1 << rand() % 8);
        *byte ^= bit;
        enum pudica_status status = refusal();
        CHECK(status == PUDICA_TAMPERED || status == PUDICA_BAD_REQUEST);
        CHECK(released_nothing());
        *byte ^= bit;
    }
}

static void test_altered_key(void)
{
    struct pudica_key *key = &given.named[0].key;
    begin(1, 0, 7, 0);
    flipping_fails(key, offsetof(struct pudica_key, modulus) + key_bytes());
    flipping_fails(key->nonce, 12);
    flipping_fails(key->tag, sizeof key->tag);
    flipping_fails(key->sealed, PUDICA_SECRET_SIZE(key_bytes() / 16));
    flipping_fails(&given.master, sizeof given.master);
    CHECK(step() == PUDICA_OK);
}

static void alter_state(unsigned splits)
{
    begin(splits, 0, 7, splits - 1);
    size_t state_size = (back_end == PUDICA_IFMA ? 16 : 24) * element();
    size_t table_size = 8 * element() << pudica_window(&workspace);
    flipping_fails(&job.sealed, offsetof(struct pudica_sealed, state) + state_size);
    flipping_fails(job.sealed.table, table_size);
    flipping_fails(&job.order, offsetof(struct pudica_order, input) + key_bytes());
    flipping_fails(&job.step, sizeof job.step);
    flipping_fails(&job.back_end, sizeof job.back_end);
    for (job.back_end = 0; job.back_end < PUDICA_BACK_ENDS; job.back_end++)
        CHECK(job.back_end == back_end || refusal() == PUDICA_TAMPERED);
    job.back_end = back_end;
    CHECK(step() == PUDICA_OK);
}

/* The size of the table depends on the number of splits. */
static void test_altered_state(void)
{
    alter_state(8);
    alter_state(128);
}

static void test_misplaced_state(void)
{
    begin(8, 1, 7, 2);
    saved = job;

    begin(8, 2, 7, 2); /* another operation */
    job.sealed = saved.sealed;
    CHECK(step() == PUDICA_TAMPERED);

    begin(8, 1, 7, 3); /* another step */
    job.sealed = saved.sealed;
    CHECK(step() == PUDICA_TAMPERED);

    job = saved; /* another key */
    job.key = &given.named[1].key;
    CHECK(step() == PUDICA_TAMPERED);

    begin(8, 1, 7, 6); /* the other prime's table */
    memcpy(job.sealed.table, saved.sealed.table, sizeof job.sealed.table);
    memcpy(job.sealed.table_tag, saved.sealed.table_tag, sizeof job.sealed.table_tag);
    CHECK(step() == (back_end == PUDICA_IFMA ? PUDICA_OK : PUDICA_TAMPERED)); /* it has only one */

    job = saved;
    CHECK(step() == PUDICA_OK);

    struct pudica_statistics statistics = {0};
    begin(4, 1, 7, 0);
    rewind_at_try = 4;
    CHECK(pudica_operate(NULL, &job, &statistics) == PUDICA_TAMPERED);
}

/* Wherever the workspace or the master key would show through, even with a valid key there. */
static void test_aliases_are_refused(void)
{
    static struct {
        uint8_t below[sizeof job];
        struct pudica_workspace w;
        uint8_t above[sizeof job];
    } around;
    uint8_t *start = (uint8_t *)&around.w, *end = start + sizeof around.w;
    for (uint8_t *at = start - sizeof *job.key; at <= end; at += sizeof(block)) {
        bool apart = at + sizeof *job.key == start || at == end;
        begin(PUDICA_MAX_SPLITS, 0, 7, 0);
        job.key = memcpy(at, job.key, sizeof *job.key);
        CHECK(pudica_step(&around.w, &job) == (apart ? PUDICA_OK : PUDICA_TAMPERED));
    }
    for (uint8_t *at = start - sizeof job; at <= end; at += sizeof(block)) {
        bool apart = at + sizeof job == start || at == end;
        begin(PUDICA_MAX_SPLITS, 0, 7, 0);
        CHECK(pudica_step(&around.w, memcpy(at, &job, sizeof job)) ==
              (apart ? PUDICA_OK : PUDICA_TAMPERED));
    }
    CHECK(pudica_step(&workspace, (struct pudica_job *)&given.master) == PUDICA_TAMPERED);
}

static void test_keys_are_never_reused(void)
{
    begin(8, 1, 7, 1);
    saved = job;
    begin(8, 1, 7, 1); /* a replayed seed seals the very same plaintext */
    CHECK(!memcmp(&job.sealed, &saved.sealed, sizeof job.sealed));
    begin(8, 1, 8, 1); /* and any other input or seed gets another key */
    CHECK(memcmp(job.sealed.operation + 1, saved.sealed.operation + 1, 15));
    begin(8, 2, 7, 1);
    CHECK(memcmp(job.sealed.operation + 1, saved.sealed.operation + 1, 15));

    /* The unblinder stays the same from step to step, but its ciphertext must not. */
    size_t n = element();
    begin(8, 1, 7, 2);
    CHECK(memcmp(job.sealed.state + n, saved.sealed.state + n, 16));
}

static void test_blinding(void)
{
    limb first[PUDICA_PAIR_LANES];
    size_t n = element();
    begin(8, 1, 7, 1);
    memcpy(first, workspace.table + n, 8 * n);
    begin(8, 2, 7, 1);
    /* In a pair, these belong to one prime each. */
    CHECK(first[0] != workspace.table[n] && first[1] != workspace.table[n + 1]);
}

/* Seals a wrong value properly, as a glitch inside a transaction would: modulo p, then q. */
static void test_fault_is_withheld(void)
{
    for (size_t half = 0; half < 2; half++) {
        begin(4, 0, 7, 3);
        size_t units = pudica_units_per_prime(&workspace), n = workspace.n;
        workspace.state[back_end == PUDICA_IFMA ? half : half ? 0 : 2 * n] ^= 4;
        pudica_split_save(&workspace, &job.sealed, 3, units, units + units / 2);
        CHECK(step() == PUDICA_FAULT);
        CHECK(released_nothing());
    }
}

static void test_retries(void)
{
    struct pudica_statistics statistics = {0};
    begin(4, 0, 7, 0);
    aborts_left = 12;
    CHECK(pudica_operate(NULL, &job, &statistics) == PUDICA_OK);
    CHECK(statistics.commits == 4 && statistics.conflict_aborts == 12 && pauses == 2);

    begin(4, 0, 7, 0);
    aborts_left = ~0u, tries = 0;
    CHECK(pudica_operate(NULL, &job, &statistics) == PUDICA_ABORTED);
    CHECK(tries == PUDICA_ROUNDS * PUDICA_TRIES_PER_ROUND && paused_microseconds < 1000000);
    CHECK(statistics.given_up == 1 && statistics.operations == 1 && released_nothing());
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    back_end = back_end_named(argv[3]);
    FILE *file = fopen(argv[2], "rb");
    CHECK(file && fread(&given, sizeof given, 1, file) == 1);
    fclose(file);
#define RUN(name)                                                                                  \
    if (!strcmp(argv[1], #name))                                                                   \
    return test_##name(), 0
    RUN(adx_agrees);
    RUN(ifma_agrees);
    RUN(splits_agree);
    RUN(altered_key);
    RUN(altered_state);
    RUN(misplaced_state);
    RUN(aliases_are_refused);
    RUN(keys_are_never_reused);
    RUN(blinding);
    RUN(fault_is_withheld);
    RUN(retries);
    return 2;
}
