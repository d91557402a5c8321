"""What has outlived the retention. Reads leave it out at once, and the sweep deletes it later.

A statement that uses these conditions takes the parameter `retention`, in seconds. Infinity keeps everything.
"""

import sqlalchemy as sa

from descant.store.schema import Now, conversations, responses, runs

# A subquery is worked out once, which lets PostgreSQL use it as the bound of an index scan.
CUTOFF = sa.select(Now() - sa.bindparam("retention", type_=sa.Double)).scalar_subquery()

_LEASED = sa.exists().where(runs.c.response == responses.c.key, runs.c.leased_until > Now())
RESPONSE_EXPIRED = (responses.c.saved_at < CUTOFF) & ~_LEASED
CONVERSATION_EXPIRED = conversations.c.saved_at < CUTOFF
