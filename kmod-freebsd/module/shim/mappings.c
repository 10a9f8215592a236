/* One process's executable mappings. */
#include "shim.h"

#include <sys/rwlock.h>
#include <sys/vnode.h>

#include <vm/vm_object.h>

/* More shadow objects than any real mapping has. */
#define MAX_OBJECT_DEPTH 1024
/* How many entries are gone through in one hold of a map's lock, which fork and exit need. */
#define ENTRIES_IN_A_HOLD 2048
#define MAX_HOLDS 4096
#define SHORTEST_STRETCH 256

static bool
is_code(vm_map_entry_t entry)
{
	return ((entry->protection & VM_PROT_EXECUTE) != 0 &&
	    (entry->eflags & MAP_ENTRY_IS_SUB_MAP) == 0);
}

/*
 * Whether a locked map still has the entries that a survey saw. Every change
 * counts its version up. Only a map that was freed counts anew, and it cannot
 * be back at the same version in less than a nanosecond for each locking.
 */
static bool
is_unchanged(const struct sk_survey *survey, const struct sk_process_mark *mark)
{
	return (survey->mark.born == mark->born && survey->mark.space == mark->space &&
	    survey->mark.map_version == mark->map_version &&
	    sk_nanoseconds(sbinuptime() - survey->unlocked_at) < mark->map_version);
}

static void
add_stretch(struct sk_survey *survey, vm_map_entry_t first, vm_map_entry_t after, int length)
{
	if (length >= SHORTEST_STRETCH && survey->count < nitems(survey->stretches)) {
		survey->stretches[survey->count++] =
		    (struct sk_span){ (uintptr_t)first, (uintptr_t)after };
	}
}

/* Finds the long stretches without code, such as the stacks of many threads. */
void
sk_survey_map(struct proc *p, uint32_t pid, struct sk_survey *survey)
{
	vm_map_entry_t entry = NULL, first = NULL;
	struct sk_process_mark mark;
	struct vm_map *map;
	int length = 0;

	survey->count = 0;
	for (int holds = 0; holds < MAX_HOLDS; holds++) {
		if ((map = sk_lock_map(p, pid, ENTRIES_IN_A_HOLD, &mark)) == NULL)
			break;
		if (holds != 0 && !is_unchanged(survey, &mark)) {
			sx_sunlock(&map->lock);
			break;
		}
		sbintime_t locked_at = sbinuptime();
		if (holds == 0)
			entry = first = vm_map_entry_first(map);
		for (int left = ENTRIES_IN_A_HOLD; left > 0 && entry != &map->header; left--) {
			vm_map_entry_t next = vm_map_entry_succ(entry);

			if (is_code(entry)) {
				add_stretch(survey, first, entry, length);
				first = next;
				length = 0;
			} else {
				length++;
			}
			entry = next;
		}
		survey->mark = mark;
		survey->unlocked_at = sbinuptime();
		sx_sunlock(&map->lock);
		sk_note_longest(&sk_longest_lock_ns, sk_nanoseconds(survey->unlocked_at - locked_at));
		if (entry == &map->header) {
			add_stretch(survey, first, entry, length);
			return;
		}
	}
	survey->count = 0;
}

/* The cursor is open, on the map with this mark. */
void
sk_use_survey(struct sk_map_cursor *cursor, const struct sk_process_mark *mark,
    const struct sk_survey *survey)
{
	if (survey->count != 0 && is_unchanged(survey, mark)) {
		cursor->stretches = (struct sk_span){
			(uintptr_t)survey->stretches, (uintptr_t)&survey->stretches[survey->count]
		};
	}
}

static bool
try_lock_object(vm_object_t object)
{
	for (int tries = 0; tries < SK_TRIES; tries++) {
		if (VM_OBJECT_TRYRLOCK(object))
			return (true);
		cpu_spinwait();
	}
	return (false);
}

/* Follows shadow objects down to the file, if there is one, and holds it. */
static bool
find_file(vm_object_t object, struct sk_mapping *mapping, struct vnode **file)
{
	if (!try_lock_object(object))
		return (false);
	for (int depth = 0; depth < MAX_OBJECT_DEPTH; depth++) {
		vm_object_t backing = object->backing_object;

		if (backing == NULL)
			break;
		bool locked = try_lock_object(backing);
		mapping->offset += object->backing_object_offset;
		VM_OBJECT_RUNLOCK(object);
		if (!locked)
			return (false);
		object = backing;
	}
	if ((object->flags & OBJ_ANON) == 0)
		mapping->object = sk_object_number(object);
	if ((*file = vm_object_vnode(object)) != NULL) {
		vhold(*file);
		mapping->kind = SK_FILE;
	}
	VM_OBJECT_RUNLOCK(object);
	return (true);
}

static void
drop_file(struct sk_map_cursor *cursor)
{
	if (cursor->file != NULL)
		vdrop(cursor->file);
	cursor->file = NULL;
}

/* It follows the page that all processes share. */
static bool
is_vdso(struct sk_map_cursor *cursor, vm_map_entry_t entry)
{
	struct vmspace *space = __containerof(cursor->map, struct vmspace, vm_map);

	return (cursor->vdso.start != 0 && entry->start == space->vm_shp_base + PAGE_SIZE &&
	    entry->object.vm_object != NULL && entry->object.vm_object->type == OBJT_PHYS);
}

/* Gives 1 with the next executable mapping, 0 at the end, or -1 if a lock is busy. */
int
sk_next_mapping(struct sk_map_cursor *cursor, struct sk_mapping *mapping)
{
	drop_file(cursor);
	for (int left = cursor->map->nentries; left > 0; left--) {
		vm_map_entry_t entry = cursor->entry;
		const struct sk_span *stretch = (const void *)cursor->stretches.start;

		if (entry == &cursor->map->header)
			break;
		if (cursor->stretches.start != cursor->stretches.end &&
		    stretch->start == (uintptr_t)entry) {
			cursor->entry = (vm_map_entry_t)stretch->end;
			cursor->stretches.start += sizeof(*stretch);
			continue;
		}
		cursor->entry = vm_map_entry_succ(entry);
		if (!is_code(entry))
			continue;
		*mapping = (struct sk_mapping){ entry->start, entry->end, entry->offset };
		if (entry->object.vm_object != NULL &&
		    !find_file(entry->object.vm_object, mapping, &cursor->file))
			return (-1);
		if (mapping->kind != SK_FILE && entry->start <= cursor->trampoline.start &&
		    cursor->trampoline.start < entry->end) {
			mapping->kind = SK_SIGNAL_TRAMPOLINE;
			mapping->start = cursor->trampoline.start;
			mapping->end = MIN(cursor->trampoline.end, entry->end);
		}
		if (mapping->kind != SK_FILE)
			mapping->offset = 0;
		if (is_vdso(cursor, entry)) {
			mapping->kind = SK_VDSO;
			mapping->offset = cursor->vdso.start;
			mapping->end = MIN(entry->end, entry->start + cursor->vdso.end - cursor->vdso.start);
		}
		return (1);
	}
	return (0);
}

void
sk_close_map(struct sk_map_cursor *cursor)
{
	drop_file(cursor);
	sx_sunlock(&cursor->map->lock);
	sk_note_longest(&sk_longest_lock_ns, sk_nanoseconds(sbinuptime() - cursor->locked_at));
}
