"""From a conversation to token ids: vocabulary, templates, Harmony and history."""
