# make CC="pudica cc" builds the examples with their protection, and make CC=clang without it.
OUT ?= build
CORE ?= ../../native/core
CFLAGS ?= -O2 -Wall -Wextra
override CPPFLAGS += -I$(CORE) -isystem "$(PEAPODS_INCLUDE)"
PEAPODS_INCLUDE := $(shell pudica cc --print-include-dir)
VPATH = $(CORE)

ARITHMETIC = aes bignum crt ocb split $(basename $(notdir $(wildcard $(CORE)/montgomery*.[cS])))

all: $(OUT)/hmac-signer $(OUT)/rsa-signer $(OUT)/bearssl-signer

$(OUT)/hmac-signer: $(OUT)/hmac.o
$(OUT)/rsa-signer: $(OUT)/rsa_key.o $(ARITHMETIC:%=$(OUT)/%.o)
$(OUT)/bearssl-signer: LDLIBS = -l:libbearssl.a

$(OUT)/%-signer: $(OUT)/%_signer.o $(OUT)/files.o
	$(CC) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(OUT)/%.o: %.c | $(OUT)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

$(OUT)/%.o: %.S | $(OUT)
	$(CC) $(CPPFLAGS) -c -o $@ $<

$(OUT):
	mkdir -p $@

.SECONDARY:
.PHONY: all
