# make CC="pudica cc" builds the examples with their microns, and make CC=clang as one process each.
# make unsplit builds them as they were before the split, for comparison.
OUT ?= build
CFLAGS ?= -O2 -Wall -Wextra
override CPPFLAGS += -I. -isystem "$(MICRON_INCLUDE)"
MICRON_INCLUDE := $(shell pudica cc --print-include-dir)
LDLIBS = -lssl -lcrypto -pthread

all: $(OUT)/tls-server $(OUT)/tls-client
unsplit: $(OUT)/unsplit-server $(OUT)/unsplit-client

$(OUT)/tls-server: $(OUT)/server.o $(OUT)/private_key.o
$(OUT)/tls-client: $(OUT)/client.o $(OUT)/peer_check.o
$(OUT)/unsplit-server: $(OUT)/server.o $(OUT)/unsplit/private_key.o
$(OUT)/unsplit-client: $(OUT)/client.o $(OUT)/unsplit/peer_check.o

$(addprefix $(OUT)/,tls-server tls-client unsplit-server unsplit-client):
	$(CC) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(OUT)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

.PHONY: all unsplit
