# A skeleton. To finish it, set MAINTAINER, WWW and MASTER_SITES, and see
# "The port" in docs/packaging.md for Makefile.crates and distinfo.

PORTNAME=	sample
DISTVERSION=	0.1.0
CATEGORIES=	sysutils

COMMENT=	Show what every thread is doing and what it waits for

LICENSE=	BSD2CLAUSE
LICENSE_FILE=	${WRKSRC}/LICENSE

ONLY_FOR_ARCHS=		aarch64 amd64
ONLY_FOR_ARCHS_REASON=	the kernel module knows only these stack layouts

USES=		cargo kmod

# The project's Makefile builds and installs; cargo.mk only supplies the crates.
CARGO_BUILD=	no
CARGO_INSTALL=	no
CARGO_TARGET_DIR=	${WRKSRC}/target
MAKE_ENV+=	${CARGO_ENV}

PLIST_FILES=	${KMODDIR}/sample_driver.ko \
		bin/sample \
		etc/rc.d/sample \
		share/bash-completion/completions/sample \
		share/doc/sample/LICENSE \
		share/doc/sample/NOTICES \
		share/fish/vendor_completions.d/sample.fish \
		share/man/man1/sample.1.gz \
		share/man/man4/sample.4.gz \
		share/zsh/site-functions/_sample

post-install:
	${STRIP_CMD} ${STAGEDIR}${PREFIX}/bin/sample

.include <bsd.port.mk>
