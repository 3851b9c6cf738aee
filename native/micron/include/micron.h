/*
 * Marks the functions that `pudica cc` moves into processes of their own. The manual is
 * docs/split.md. Under any other compiler the marks do nothing.
 *
 *   MICRON("name")      before a function
 *   MICRON_STRING       before a parameter that points to a string
 *   MICRON_IN(size)     before one that points to so many bytes, which the function reads
 *   MICRON_OUT(size)    before one that points to so many bytes, which it writes
 *
 * A size is an expression, and may name any parameter.
 */
#ifndef MICRON_H
#define MICRON_H

#ifdef __MICRON__

#ifdef __cplusplus
#error "pudica cc splits C only"
#endif

/* A mark that comes after the function's definition would do nothing. */
#pragma clang diagnostic error "-Wignored-attributes"

/* The section shows the mark in a file that only declares the function. */
#define MICRON(name) __attribute__((annotate("micron:" name), section(".text.micron." name)))
#define MICRON_STRING __attribute__((annotate("micron.string")))
#define MICRON_IN(...) MICRON_SIZED_("in", __COUNTER__, __VA_ARGS__)
#define MICRON_OUT(...) MICRON_SIZED_("out", __COUNTER__, __VA_ARGS__)

/* Later parameters are not in scope here, so the size stays text, which `pudica cc` compiles. */
#define MICRON_SIZED_(flow, number, ...) MICRON_TEXT_(flow, number, __VA_ARGS__)
#define MICRON_TEXT_(flow, number, ...)                                                            \
    __attribute__((annotate("micron." flow ":" #number ":" #__VA_ARGS__)))

#else

#define MICRON(name)
#define MICRON_STRING
#define MICRON_IN(...)
#define MICRON_OUT(...)

#endif

/* `pudica cc` refuses to link a file that its pass has not seen. `retain` outlasts --gc-sections.
 */
#ifdef __has_attribute
#if __has_attribute(retain)
__attribute__((retain))
#endif
#endif
static const char micron_file[] __attribute__((used, section("micron_unsplit"))) = __BASE_FILE__;

#endif
