"""Source localization: GCC-PHAT, source tracking and direction of arrival."""
