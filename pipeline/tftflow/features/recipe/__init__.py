"""Features as chains of steps: parsed from a config, checked, and fitted.

resolution.py makes the `Recipe` of recipe.py from a config. derived.py adds the computed and looked-up columns.
lineage.py is the graph of what reads what, which leaks.py and needs.py ask.
"""
