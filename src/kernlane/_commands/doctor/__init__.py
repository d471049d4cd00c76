"""The checks of ``kernlane doctor``. Each tries the thing itself, and says how to mend it."""
