"""The order of the work, from the flags to a finished bundle. Start reading at recipes.py.

reports ──label──▶ labelled job ──analyse──▶ tables, summary ──ask──▶ result ──▶ bundle
                   (cached)                    (cached, or a bundle given as --input)
"""
