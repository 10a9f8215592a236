/* /dev/sample, and the loading and unloading of the module. */
#include "shim.h"
#include "layouts.h"

#include <sys/conf.h>
#include <sys/event.h>
#include <sys/filio.h>
#include <sys/module.h>
#include <sys/poll.h>
#include <sys/priv.h>
#include <sys/uio.h>
#include <sys/vnode.h>

static struct cdev *device;

/*
 * Each open descriptor holds this credential, which is only a count that the
 * kernel's own code can lower. Before 15.1, nothing waits for a closing thread
 * to return from the module, so the count must fall after it has left.
 */
static struct ucred *users;
static bool unloading;		/* set under the lock of users */

static void
device_close(void *data)
{
	struct sk_host *host = data;

	if (host->session != NULL)
		sample_close(host->session);
	sk_host_destroy(host);
	__attribute__((musttail)) return ((d_priv_dtor_t *)crfree)(users);
}

static int
device_open(struct cdev *dev __unused, int flags __unused, int type __unused,
    struct thread *td)
{
	struct sk_host *host;
	int error = priv_check(td, PRIV_PMC_SYSTEM);

	if (error != 0)
		return (error);
	crhold(users);
	if (atomic_load_bool(&unloading))
		error = ENXIO;
	else if ((host = sk_host_create()) == NULL)
		error = ENOMEM;
	else if ((error = devfs_set_cdevpriv(host, device_close)) != 0)
		sk_host_destroy(host);
	if (error != 0)
		crfree(users);
	return (error);
}

static int
device_ioctl(struct cdev *dev __unused, u_long command, caddr_t data,
    int flags __unused, struct thread *td)
{
	struct sk_host *host;
	int error = devfs_get_cdevpriv((void **)&host);

	/* fcntl(2) asks these when it sets O_NONBLOCK. */
	if (command == FIONBIO || (command == FIOASYNC && *(int *)data == 0))
		return (0);
	/* A descriptor can be passed to a process that could not have opened it. */
	if (error == 0)
		error = priv_check(td, PRIV_PMC_SYSTEM);
	return (error != 0 ? error : sample_ioctl(host, command, data));
}

static bool
is_readable(struct sk_host *host, int64_t *bytes, bool *finished)
{
	struct sk_session *session = sk_session(host);

	*finished = false;
	*bytes = session == NULL ? 0 : sample_readable(session, finished);
	return (*bytes > 0 || *finished);
}

static int
device_read(struct cdev *dev __unused, struct uio *uio, int flags)
{
	struct sk_host *host;
	int64_t bytes;
	bool finished, wait;
	int error = devfs_get_cdevpriv((void **)&host);

	if (error != 0)
		return (error);
	if (sk_session(host) == NULL)
		return (EINVAL);
	/* It goes round only when another reader took the records first. */
	while ((error = sample_read(host->session, uio, &wait)) == 0 && wait) {
		if ((flags & IO_NDELAY) != 0)
			return (EAGAIN);
		mtx_lock(&host->reader_lock);
		if (!is_readable(host, &bytes, &finished))
			error = msleep(&host->readers, &host->reader_lock,
			    PCATCH, "sample", 0);
		mtx_unlock(&host->reader_lock);
		if (error != 0)
			break;
	}
	return (error);
}

static int
device_poll(struct cdev *dev __unused, int events, struct thread *td)
{
	struct sk_host *host;
	int64_t bytes;
	bool finished;

	if (devfs_get_cdevpriv((void **)&host) != 0)
		return (POLLERR);
	if ((events &= POLLIN | POLLRDNORM) == 0)
		return (0);
	mtx_lock(&host->reader_lock);
	if (!is_readable(host, &bytes, &finished)) {
		selrecord(td, &host->readers);
		events = 0;
	}
	mtx_unlock(&host->reader_lock);
	return (events);
}

static void
filter_detach(struct knote *note)
{
	struct sk_host *host = note->kn_hook;

	knlist_remove(&host->readers.si_note, note, 0);
}

static int
filter_event(struct knote *note, long hint __unused)
{
	bool finished, ready = is_readable(note->kn_hook, &note->kn_data, &finished);

	if (finished)
		note->kn_flags |= EV_EOF;
	return (ready);
}

/*
 * Later releases of a branch add operations to these tables, and read them
 * from every driver. So each is followed by zeros, which mean "none".
 */
#define WITH_ROOM_TO_GROW(tag) struct { struct tag known; void *later[16]; }

static WITH_ROOM_TO_GROW(filterops) read_filter = { {
	.f_isfd = 1,
	.f_detach = filter_detach,
	.f_event = filter_event,
} };

static int
device_kqfilter(struct cdev *dev __unused, struct knote *note)
{
	struct sk_host *host;

	if (note->kn_filter != EVFILT_READ || devfs_get_cdevpriv((void **)&host) != 0)
		return (EINVAL);
	note->kn_fop = &read_filter.known;
	note->kn_hook = host;
	knlist_add(&host->readers.si_note, note, 0);
	return (0);
}

static WITH_ROOM_TO_GROW(cdevsw) switches = { {
	.d_version = D_VERSION,
	.d_name = "sample",
	.d_open = device_open,
	.d_read = device_read,
	.d_ioctl = device_ioctl,
	.d_poll = device_poll,
	.d_kqfilter = device_kqfilter,
} };

size_t
sk_copy_to_reader(struct uio *uio, const void *bytes, size_t length, int *error)
{
	ssize_t before = uio->uio_resid;

	*error = uiomove(__DECONST(void *, bytes), MIN(length, INT_MAX), uio);
	return (before - uio->uio_resid);
}

int
sk_may_read_kernel(void)
{
	return (priv_check(curthread, PRIV_KMEM_READ));
}

static int
load(void)
{
	struct make_dev_args args;
	const char *mismatch = layout_mismatch();

	if (mismatch != NULL) {
		printf("sample_driver: this kernel's structures differ from the headers' (%s is "
		    "false); build the module from this kernel's sources\n", mismatch);
		return (ENOEXEC);
	}
	users = crget();
	sk_hooks_register();
	make_dev_args_init(&args);
	args.mda_flags = MAKEDEV_CHECKNAME | MAKEDEV_WAITOK;
	args.mda_devsw = &switches.known;
	args.mda_uid = UID_ROOT;
	args.mda_gid = GID_WHEEL;
	args.mda_mode = 0600;
	return (make_dev_s(&args, &device, "sample"));
}

/* This also follows a load that failed. */
static int
unload(void)
{
	if (users == NULL)
		return (0);
	mtx_lock(&users->cr_mtx);
	unloading = users->cr_ref == 1;
	mtx_unlock(&users->cr_mtx);
	if (!unloading)
		return (EBUSY);
	if (device != NULL)
		destroy_dev(device);
	sk_hooks_deregister();
	crfree(users);
	users = NULL;
	return (0);
}

static int
module_event(module_t module __unused, int event, void *data __unused)
{
	switch (event) {
	case MOD_LOAD:
		return (load());
	case MOD_UNLOAD:
		return (unload());
	case MOD_SHUTDOWN:
		return (0);
	default:
		return (EOPNOTSUPP);
	}
}

DEV_MODULE(sample_driver, module_event, NULL);
MODULE_VERSION(sample_driver, 1);
