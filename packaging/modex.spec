# rpmbuild -tb modex-VERSION.tar.gz [--without pmix] [--without slurm]
%bcond_without pmix
%if %{with pmix}
%bcond_without slurm
%endif

# The shims have the sonames of Slurm's libraries, and must not stand in for Slurm's packages.
%global __provides_exclude_from ^%{_libdir}/modex/
# Objects for link-time optimisation would tie the static library to one compiler.
%global _lto_cflags %{nil}

Name:           modex
Version:        1.2.0
Release:        1%{?dist}
Summary:        Starts any MPI under any launcher
License:        MIT
Source0:        modex-%{version}.tar.gz

BuildRequires:  cmake >= 3.20
BuildRequires:  gcc >= 8
BuildRequires:  make
BuildRequires:  pkgconfig(libevent_core)
BuildRequires:  pkgconfig(libsodium)
BuildRequires:  pkgconfig(libxxhash) >= 0.8
BuildRequires:  pkgconfig(libzstd)
%if %{with pmix}
BuildRequires:  pmix-devel >= 3.2
%endif
%if %{with slurm}
BuildRequires:  slurm-devel
%endif
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}
Recommends:     hwloc-libs

%description
The command that serves PMI-1, PMI-2 and PMIx to programs, and a modulefile
that makes it the mpirun and mpiexec of a shell.

%package libs
Summary:        The business-card exchange of a parallel job
%if %{with pmix}
Recommends:     pmix
%endif

%description libs
The shared library, and the PMI and PMIx libraries on top of it.

%package devel
Summary:        Headers for libmodex and its PMI libraries
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description devel
Headers, the static library and the build systems' files.

%if %{with slurm}
%package slurm
Summary:        Slurm's plug-in for modex
Requires:       %{name}%{?_isa} = %{version}-%{release}
# Slurm refuses a plug-in of another release, so its upgrade must ask for a new one.
%global slurm_release %(rpm -q --qf '%%{version}' slurm-devel | grep -oE '^[0-9]+[.][0-9]+')
%if "%{slurm_release}" != ""
Requires:       (slurm >= %{slurm_release} with slurm < %{slurm_release}.999)
%endif

%description slurm
The SPANK plug-in, for the release of Slurm that it was built with. It does
nothing until plugstack.conf names it.
%endif

%prep
%setup -q

# Distributions disagree on what their macros for CMake do.
%build
cmake -S . -B build -DCMAKE_C_FLAGS="%{optflags}" -DCMAKE_INSTALL_PREFIX=%{_prefix} \
    -DCMAKE_EXE_LINKER_FLAGS="%{?build_ldflags}" -DCMAKE_SHARED_LINKER_FLAGS="%{?build_ldflags}" \
    -DCMAKE_INSTALL_LIBDIR=%{_lib} -DCMAKE_INSTALL_DOCDIR=%{_docdir}/modex \
    -DBUILD_TESTING=OFF -DMODEX_EXAMPLES=OFF -DMODEX_PMIX=%{with pmix}
cmake --build build %{?_smp_mflags}

%install
for component in library program development %{?with_slurm:slurm}; do
    DESTDIR=%{buildroot} cmake --install build --prefix %{_prefix} --component $component
done

%post libs -p /sbin/ldconfig
%postun libs -p /sbin/ldconfig

%files
%{_bindir}/modex
%{_bindir}/modex-run
%{_libdir}/modex/bin/
%{_datadir}/bash-completion/completions/modex
%{_datadir}/modulefiles/modex/
%{_mandir}/man1/modex.1*

%files libs
%license %{_docdir}/modex/
%{_libdir}/libmodex*.so.*
%dir %{_libdir}/modex/
%dir %{_libdir}/modex/lib/
%{_libdir}/modex/lib/libmodex*.so.*
%{_libdir}/modex/libpmi*.so.*
%if %{with pmix}
%{_libdir}/modex/libmodex-pmix*.so
%endif

%files devel
%{_includedir}/modex.h
%{_includedir}/modex/
%{_libdir}/libmodex.a
%{_libdir}/libmodex.so
%{_libdir}/modex/include
%{_libdir}/modex/lib/libpmi*.so
%{_libdir}/modex/libpmi*.so
%{_libdir}/cmake/modex/
%{_libdir}/pkgconfig/modex*.pc
%{_mandir}/man3/modex.3*

%if %{with slurm}
%files slurm
%{_libdir}/modex/spank_modex.so
%endif
