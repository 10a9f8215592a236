# For FreeBSD: `make && make install`. It needs Rust with its library's source,
# and the kernel's sources in /usr/src/sys or $SYSDIR.

PREFIX ?= /usr/local
KMODDIR ?= /boot/modules
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

STAGE = $(CARGO_TARGET_DIR)/stage
SHARED = man/man1/sample.1.gz man/man4/sample.4.gz \
	bash-completion/completions/sample zsh/site-functions/_sample \
	fish/vendor_completions.d/sample.fish doc/sample/LICENSE doc/sample/NOTICES

.PHONY: all install uninstall test clean

all:
	$(CARGO) xtask stage

# It builds nothing, so root needs no Rust and leaves no files of its own here.
install:
	@test -d "$(STAGE)" || { echo "Run make first." >&2; exit 1; }
	mkdir -p "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(KMODDIR)"
	install -m 555 "$(STAGE)/usr/local/bin/sample" "$(DESTDIR)$(PREFIX)/bin"
	install -m 444 "$(STAGE)/boot/modules/sample_driver.ko" "$(DESTDIR)$(KMODDIR)"
	mkdir -p "$(DESTDIR)$(PREFIX)/etc/rc.d"
	sed "s|/usr/local/|$(PREFIX)/|" "$(STAGE)/usr/local/etc/rc.d/sample" >"$(DESTDIR)$(PREFIX)/etc/rc.d/sample"
	chmod 555 "$(DESTDIR)$(PREFIX)/etc/rc.d/sample"
	set -e; for file in $(SHARED); do \
		mkdir -p "$(DESTDIR)$(PREFIX)/share/$${file%/*}"; \
		install -m 444 "$(STAGE)/usr/local/share/$$file" "$(DESTDIR)$(PREFIX)/share/$$file"; \
	done
	test -n "$(DESTDIR)" || kldxref "$(KMODDIR)"

uninstall:
	rm -f "$(DESTDIR)$(PREFIX)/bin/sample" "$(DESTDIR)$(KMODDIR)/sample_driver.ko"
	rm -f "$(DESTDIR)$(PREFIX)/etc/rc.d/sample"
	for file in $(SHARED); do rm -f "$(DESTDIR)$(PREFIX)/share/$$file"; done
	test -n "$(DESTDIR)" || kldxref "$(KMODDIR)"

test:
	$(CARGO) xtask test

clean:
	$(CARGO) clean
